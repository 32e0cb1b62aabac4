"""Linear regression."""

from unpooled.models.regression.family import Regression
from unpooled.stats.smooth import Squared

LINEAR = Regression("linear", Squared())
