"""TensoRF with CamP."""

from camp_ns.model import CampModel
from camp_ns.pipeline import CampPipeline
from tensorf_ns.model import TensoRFModel
from tensorf_ns.pipeline import TensoRFPipeline


class TensoRFCampModel(CampModel, TensoRFModel):
    pass


class TensoRFCampPipeline(CampPipeline, TensoRFPipeline):
    model: TensoRFCampModel

    def growth_delay(self) -> float:
        """A finer grid would paint each misplaced view apart, and a shrunken box could cut parts off the subject."""
        return self.model.camera_optimizer.recipe.lead_in
