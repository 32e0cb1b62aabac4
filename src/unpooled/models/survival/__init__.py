"""Cox regression. It is a linear model whose loss ties the rows together in risk sets."""
