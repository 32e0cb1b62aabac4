"""Whole studies under mpc, on the built-in engine or on one with no secrets."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from sklearn import datasets

import support
from mpc.clear import ClearEngine
from unpooled.listener import Listener
from unpooled.models.registry import make_study
from unpooled.mpc import ring
from unpooled.mpc.secret import Secret
from unpooled.mpc.selection import POSITION
from unpooled.runs.simulation import Simulation
from unpooled.tables.frames import from_frame
from unpooled.wire.codec import encode


@dataclass
class Run(Listener):
    """On the clear engine, `shown` is all that was opened, and no value may leave its range."""

    sites: list
    options: dict
    clear: bool = True
    warnings: list = field(default_factory=list)
    shown: list = field(default_factory=list)

    def warn(self, text):
        self.warnings.append(text)

    def __call__(self):
        tables = {
            f"p{k}": from_frame(site, f"p{k}") if isinstance(site, pd.DataFrame) else site
            for k, site in enumerate(self.sites)
        }
        label = {} if self.options.get("model") == "one-class" else {"label": "y"}
        study = make_study({**label, "privacy": "mpc", **self.options})
        self.simulation = Simulation(tables, study, self, keeps=True)
        if self.clear:
            self.simulation.network._compute = self._compute
        self.results = self.simulation.run()
        self.model = self.results["p0"].model
        return self

    def _compute(self, steps):
        parts = zip(*(step.job.parts for step in steps.values()), strict=True)
        answers = [self._answer(jobs) for jobs in parts]
        return dict.fromkeys(steps, encode(answers) if len(answers) > 1 else answers[0])

    def _answer(self, jobs):
        engine, inputs = ClearEngine(), []
        engine.shown = self.shown
        for place, shares in enumerate(jobs[0].shares):
            whole = _added(job.shares[place].arrays() for job in jobs)
            layout = dict(shares.layout)
            if jobs[0].selections:
                whole |= _added(_selected(job.selections[place]) for job in jobs)
                layout |= jobs[0].selections[place].shares.layout
            inputs.append({k: Secret(engine, share, layout[k][1]) for k, share in whole.items()})
        return jobs[0].answer(engine, inputs)


def _selected(selection):
    places = np.frombuffer(selection.positions, POSITION)[: selection.count]
    arrays = selection.shares.arrays() if len(places) else {}
    return {name: array[places] for name, array in arrays.items()}


def _added(roles):
    """Add up the shares of those roles that have any."""
    total = {}
    for name, share in (item for arrays in roles for item in arrays.items()):
        share = share if share.itemsize else np.zeros(share.shape, ring.ELEMENT)
        total[name] = ring.add(total[name], share) if name in total else share
    return total


def study(frame, parties=3, clear=True, **options):
    """`parties` is their number, or their frames."""
    sites = support.divided(frame, parties) if isinstance(parties, int) else parties
    return Run(sites, options, clear)()


def unchecked(frame, parties=3, clear=True, **options):
    """Run a study with the disclosure check off, so that its figures have all their digits."""
    return study(frame, parties, clear, min_count=1, **options)


def framed(table, labels):
    return pd.DataFrame(np.asarray(table)).add_prefix("x").assign(y=np.asarray(labels))


def synthetic(model, rows=300, columns=5, classes=2, seed=0):
    return framed(*support.problem(model, rows, columns, classes, seed))


def shipped(name):
    return framed(*getattr(datasets, f"load_{name}")(return_X_y=True))
