import opwire as ow
from tests.support.references import Reference

REFERENCES = [Reference(ow.SegmentProd, twice=False), Reference(ow.UnsortedSegmentProd, twice=False)]
