"""TensoRF with CamP."""

from camp_ns.model import CampModel
from camp_ns.pipeline import CampPipeline
from tensorf_ns.model import TensoRFModel
from tensorf_ns.pipeline import TensoRFPipeline


class TensoRFCampModel(CampModel, TensoRFModel):
    pass


class TensoRFCampPipeline(CampPipeline, TensoRFPipeline):
    model: TensoRFCampModel
