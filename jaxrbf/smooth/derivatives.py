"""Derivatives of a fit, by the implicit function theorem at the solution of its equations."""

from operator import add

from jaxrbf.problem import Controls
from jaxrbf.runtime.backends import backend, leafwise
from jaxrbf.smooth.descent import State
from jaxrbf.smooth.equations import Equations, Point, newton, row_sums
from jaxrbf.smooth.sample import Sample
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.terms.term import Shape
from jaxrbf.smooth.weighing import Tables, weigh


def differentiable(
    state: State, sample: Sample, shape: Shape, controls: Controls, terms: Terms, loss: str
) -> Tables:
    """`state.fit` again, as a function of the rest. What is discrete in the plan is held. It needs JAX."""
    from jaxrbf.runtime.implicit import differentiable_fixed_point

    plan = state.round.equations.plan
    tuning = backend(plan.tuning).xp.where(plan.tuning == controls.tuning, controls.tuning, plan.tuning)
    plan = plan._replace(shape=shape, tuning=tuning)

    def tables(point: Point) -> Tables:
        fit = equations.tables(point)
        return fit._replace(
            family=fit.family and fit.family._replace(moments=fit.family.tabulated(loss, fit.tuning))
        )

    def update(point: Point) -> Point:
        fit = tables(point)
        sums = row_sums(sample, weigh(sample.pilot, fit, loss), fit, loss, plan, testing=False)
        return leafwise(
            add,
            point,
            newton(state.round.solvers, equations.gradient(point, sums, controls, loss), roughly=True),
        )

    equations = Equations.of(sample, terms, plan, controls)
    return tables(differentiable_fixed_point(update, state.point))
