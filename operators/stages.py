"""The operators, in the order of the pipeline."""

from typing import Any

from pgssd.operators.base import StageOperator
from pgssd.pipeline import results, stages


class ReadStudyOperator(StageOperator):
    """Reads DICOM or PET-BIDS into passes. The SDK's own loader keeps one image per position, and so one pass."""

    emits = "passes"

    def stage(self, message: None) -> stages.Passes:
        return stages.read(self.job)


class MotionOperator(StageOperator):
    """Measures each pass's displacement, and moves back those that moved."""

    receives, emits = "passes", "aligned"

    def stage(self, message: stages.Passes) -> stages.Aligned:
        return stages.align(self.job, message)


class InputFunctionOperator(StageOperator):
    """Finds the plasma curve and builds the Patlak operator on it."""

    receives, emits = "aligned", "kinetics"

    def stage(self, message: stages.Aligned) -> stages.Kinetics:
        return stages.find_input(self.job, message)


class DenoiseOperator(StageOperator):
    """Runs the filter, or the network if it passes the self-check, over the fitted passes."""

    receives, emits = "kinetics", "denoised"

    def stage(self, message: stages.Kinetics) -> stages.Denoised:
        return stages.denoise(self.job, message)


class PatlakFitOperator(StageOperator):
    """Fits every voxel of the denoised and of the undenoised passes, and estimates the uncertainty."""

    receives, emits = "denoised", "fit"

    def stage(self, message: stages.Denoised) -> stages.Fit:
        return stages.fit(self.job, message)


class RegionsOperator(StageOperator):
    """Measures the user's regions."""

    receives, emits = "fit", "results"

    def stage(self, message: stages.Fit) -> stages.Results:
        return stages.measure(self.job, message)


class WriteResultsOperator(StageOperator):
    """Writes the images, the tables, the report and the record."""

    receives = "results"

    def stage(self, message: stages.Results) -> dict[str, Any]:
        return results.write(self.job, message)
