"""The log-likelihood of all the rows, estimated from a sample of them and exact totals.

Write each row's log-probability as a quadratic approximation plus a remainder. The approximations add up exactly from
totals that one pass collects, and the sample estimates the sum of the small remainders without bias. So the objective
is the weighted sample plus a *correction*: the approximation's total less the sample's estimate of it. The spread of
the sampled remainders gives the error of the score.

In `moments` the approximation is in x, about the mean of each cell; in `expansion` it is in the coefficients.

A *basis* is a matrix of columns, the first of them all ones, from which a `Coding` computes a model's covariates.
"""
