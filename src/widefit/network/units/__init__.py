"""The types of hidden units. Importing a type's module here registers it; see `base.py` for the protocol."""

from widefit.network.units.base import UNIT_TYPES as UNIT_TYPES
from widefit.network.units.base import SelectableUnits as SelectableUnits
from widefit.network.units.base import Units as Units
from widefit.network.units.grid import GridUnits as GridUnits
from widefit.network.units.kernel import KernelUnits as KernelUnits
from widefit.network.units.linear import LinearUnits as LinearUnits
from widefit.network.units.ramp import RampUnits as RampUnits
from widefit.network.units.sigmoid import SigmoidUnits as SigmoidUnits
from widefit.network.units.silu import SiluUnits as SiluUnits
from widefit.network.units.softmax import SoftmaxUnits as SoftmaxUnits
from widefit.network.units.threshold import ThresholdUnits as ThresholdUnits
from widefit.network.units.wavelet import WaveletUnits as WaveletUnits
