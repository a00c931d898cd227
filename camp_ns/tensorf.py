"""TensoRF with CamP."""

from typing import Any

from camp_ns.model import CampModel
from camp_ns.pipeline import CampPipeline
from tensorf_ns.model import TensoRFModel
from tensorf_ns.pipeline import TensoRFPipeline

_LEAD_IN = 0.12


class TensoRFCampModel(CampModel, TensoRFModel):
    pass


class TensoRFCampPipeline(CampPipeline, TensoRFPipeline):
    model: TensoRFCampModel

    def expect_large_errors(self) -> None:
        """The usual first grid is fine enough to paint each misplaced view apart, which leaves its camera stuck."""
        if self.config.model.lead_in is None:
            self.config.model.lead_in = _LEAD_IN

    def resolved_settings(self) -> dict[str, Any]:
        return super().resolved_settings() | {"pipeline.model.lead_in": self.config.model.lead_in or 0.0}
