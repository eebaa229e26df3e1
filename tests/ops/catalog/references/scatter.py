import opwire as ow
from tests.support.references import Reference

REFERENCES = [Reference(ow.ScatterMul, twice=False), Reference(ow.ScatterNdMul, twice=False)]
