"""Secure computation: training in which nothing is opened but the final model.

`api` has the calls, and `disclosure` lists what they open.
"""
