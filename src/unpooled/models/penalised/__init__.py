"""Penalised models for prediction: support vector machines and the elastic net."""
