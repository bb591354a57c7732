"""Derivatives of a fit, by the implicit function theorem at the solution of its equations."""

from operator import add

from jaxrbf.problem import Controls
from jaxrbf.runtime.backends import Array, backend, leafwise
from jaxrbf.smooth.equations import Equations, blocks_of
from jaxrbf.smooth.newton import direction, factor, noise_inverse
from jaxrbf.smooth.rows import PlacedSample
from jaxrbf.smooth.state import Fitting, State, Unknowns
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.working import Estimate


def differentiable(
    state: State, sample: PlacedSample, controls: Controls, span: Array | None, terms: Terms
) -> Estimate:
    """`state.estimate` again, as a function of the rest. The loop's choices are held. It needs JAX."""
    from jaxrbf.runtime.implicit import differentiable_fixed_point

    constant, fitting = backend(state.gain).constant, Fitting(sample, terms, controls, span)
    sample, held = sample.under(state.smoothness.warp), constant(state)
    smoothness = held.smoothness if span is None else terms.given(span)
    df = terms.df(sample.axes, smoothness, sample.density)
    state = held._replace(smoothness=smoothness, df=df, family=fitting.tuned_family(held))
    equations = Equations(fitting, sample, state, blocks_of(fitting, sample, state))

    # Any approximate inverses give the same fixed point, so they need no derivative.
    alone = constant(sample._replace(batches=[]))
    system = factor(alone.weighed(held.estimate), constant(equations.blocks), is_near=True).inverse
    of_noise = constant(noise_inverse(equations))

    def update(unknowns: Unknowns) -> Unknowns:
        gradient = equations.gradient(unknowns, sample.weighed(equations.estimate(unknowns)))
        return leafwise(add, unknowns, direction(system, of_noise, gradient, roughly=True))

    return equations.estimate(differentiable_fixed_point(update, held.unknowns))
