from unpooled.integrations.mpc.results import Estimate


def estimate(task, parties, vertical=False):
    return Estimate(60.0, 10**8)
