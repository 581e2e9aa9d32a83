"""What the results of fits to several channels share: named values with one covariance, `band` and `derive`."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, namespace
from oscjax.core.complex_values import real_columns
from oscjax.core.measurements import real_array, seconds
from oscjax.core.records import static
from oscjax.core.results import Result, in_order
from oscjax.equations.derived import derive
from oscjax.numerics.propagation import Estimate, confidence_band
from oscjax.signals.multichannel.fields import Named, as_vector, from_vector


class ChannelFit(Result):
    """A subclass lists its fitted fields in `FITTED`, holds their errors in `stderr`, and defines two methods.

    A complex field's error has that of each part as its own parts. Where there is one sensor and `shared` is not set,
    arrays have no axis for the sensors.
    """

    FITTED: ClassVar[tuple[str, ...]] = ()

    stderr: Any
    correlation: Float[AnyArray, "*batch parameters parameters"]
    modes: Int[AnyArray, "*batch"]
    converged: Bool[AnyArray, "*batch"]
    r_squared: Float[AnyArray, "*batch sensors"]
    noise: Float[AnyArray, "*batch sensors"]
    chi_squared: Float[AnyArray, "*batch"]
    samples: Int[AnyArray, "*batch"]
    dof: Int[AnyArray, "*batch"]
    snr: Float[AnyArray, "*batch modes"]
    structured: Bool[AnyArray, "*batch"]
    correlated: Bool[AnyArray, "*batch"]
    heteroscedastic: Bool[AnyArray, "*batch"]
    shared_noise: Bool[AnyArray, "*batch"]
    outliers: Int[AnyArray, "*batch"]
    faults: Int[AnyArray, "*batch"]
    data: tuple[Float[AnyArray, " samples"], AnyArray] | None = None
    sensors: tuple[str, ...] = static(default=("y",))
    unit: str = static(default="")
    shared: bool = static(default=False)
    weighted: bool = static(default=False)
    robust: bool = static(default=False)

    def formula(self, x: AnyArray) -> AnyArray:
        """The values, with the axes of the batch and of the sensors before those of x."""
        raise NotImplementedError

    def quantities(self) -> dict[str, AnyArray]:
        """The real values that `derive` knows, by name."""
        raise NotImplementedError

    def __call__(self, /, *args: Any, extrapolate: bool = False, **named: Any) -> Any:
        """The values, with the axes of the batch and of the sensors first."""
        (x,) = in_order(self.inputs, args, named)
        with np.errstate(all="ignore"):
            return self._evaluable().formula(self._positions(x))[()]

    def at(self, point: jax.Array) -> jax.Array:
        return self.formula(jnp.asarray(point[0]))

    def output_names(self) -> tuple[str, ...]:
        return self.sensors

    def band(self, x: Any, level: float = 0.95) -> tuple[AnyArray, AnyArray]:
        """`(low, high)`, which hold the true curve at each x with the probability `level`.

        For complex values, the real parts bound the real part, and the imaginary parts the imaginary one.
        """
        result = self._evaluable()
        positions = self._positions(x)
        return confidence_band(lambda vector: result.at_parameters(vector).formula(positions), result.estimate, level)

    def derive(self, formula: str, **constants: float) -> tuple[AnyArray, AnyArray]:
        """`(value, stderr)` of a formula in the fitted quantities, such as "frequency[1]/frequency[0]"."""
        result = self._evaluable()
        return derive(formula, lambda vector: result.at_parameters(vector).quantities(), result.estimate, constants)

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the rows of `covariance`."""
        names = []
        for name, field in self._fields(self).items():
            places = [list(place) or "" for place in np.ndindex(np.shape(field)[np.ndim(self.modes) :])]
            parts = (".real", ".imag") if np.iscomplexobj(field) else ("",)
            names += [f"{name}{place}{part}" for part in parts for place in places]
        return tuple(names)

    @property
    def covariance(self) -> Float[AnyArray, "*batch parameters parameters"]:
        """In the order of `parameters`."""
        errors = self.estimate.errors
        return self.correlation * errors[..., :, None] * errors[..., None, :]

    def _fields(self, record: Any) -> Named:
        return {name: getattr(record, name) for name in self.FITTED if getattr(self, name) is not None}

    @property
    def estimate(self) -> Estimate:
        """The `parameters`, for the propagation of their errors."""
        values, errors = (as_vector(self._fields(record), np.shape(self.modes)) for record in (self, self.stderr))
        return Estimate(values, errors, self.correlation, np.inf if self.weighted else self.dof)

    def at_parameters(self, vector: AnyArray) -> Self:
        """The result with other values of its `parameters`."""
        return self.replace(**from_vector(vector, self._fields(self)))

    def _evaluable(self) -> Self:
        """With JAX's arrays under a transform, and else with NumPy's."""
        if not precision.tracing():
            return precision.on_host(self)
        if self.needs_x64:
            precision.require_x64(f"This {type(self).__name__}, whose numbers are too fine for float32,")
        return jax.tree.map(jnp.asarray, precision.unshared(self.replace(data=None)))

    def _positions(self, x: Any) -> AnyArray:
        if precision.tracing():
            return jnp.asarray(precision.unshared(x), float)
        if self.origins is not None:
            x, _ = seconds(x, float(np.ravel(self.origins)[0]))
        return real_array(x, self.inputs[0])

    def by_sensor(self, field: AnyArray) -> AnyArray:
        """A field whose last axis is the sensors, with that axis even if there is only one."""
        return field if self.shared else namespace(field).asarray(field)[..., None]

    def samples_or(self, x: Any, y: Any) -> tuple[Float[np.ndarray, " samples"], np.ndarray]:
        """The samples that are given, or else the result's own, with a row for each sensor."""
        if x is not None and y is not None:
            return self._positions(x), np.reshape(y, (len(self.sensors), -1))
        if self.data is None:
            raise ValueError(f"This result does not hold its samples. Pass them: plot({self.inputs[0]}, y).")
        return self.data

    def table_of(self, names: tuple[str, ...], by_sensor: tuple[str, ...]) -> dict[str, AnyArray]:
        """Columns of these quantities of each mode, and of their errors."""
        table: dict[str, AnyArray] = {}
        for name in names:
            table |= {name: getattr(self, name), f"{name}_stderr": getattr(self.stderr, name)}
        for sensor, suffix in enumerate(self._suffixes()):
            for name in by_sensor:
                table[f"{name}{suffix}"] = self.by_sensor(getattr(self, name))[..., sensor]
                table[f"{name}{suffix}_stderr"] = self.by_sensor(getattr(self.stderr, name))[..., sensor]
        return table

    def table_of_samples(self, position_name: str) -> dict[str, AnyArray]:
        x, y = self.samples_or(None, None)
        fit = self.formula(x).reshape(y.shape)
        table = {position_name: x}
        for kind, values in {"data": y, "fit": fit, "residual": y - fit}.items():
            table |= self.columns_of(values, kind)
        return table

    def columns_of(self, values: AnyArray, kind: str | None = None) -> dict[str, AnyArray]:
        """Real columns for each sensor's row of `values`, named by their `kind`, or else by the output."""
        kind = kind or ("fit" if self.shared else self.sensors[0])
        rows = np.reshape(values, (len(self.sensors), -1))
        return real_columns({f"{kind}{suffix}": row for suffix, row in zip(self._suffixes(), rows, strict=True)})

    def _suffixes(self) -> list[str]:
        """For the names of each sensor's columns. Sensors of the same name are numbered instead."""
        are_distinct = len(set(self.sensors)) == len(self.sensors)
        names = self.sensors if are_distinct else range(1, len(self.sensors) + 1)
        return [f"_{name}" for name in names] if self.shared else [""]
