"""Fine-tuning a network on the study that it is about to denoise."""

from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory

from pgssd.errors import Refusal
from pgssd.kinetics.patlak import Patlak
from pgssd.models.denoisers import Denoiser, NetworkDenoiser
from pgssd.models.self_check import withheld_slices
from pgssd.models.weights_file import Weights
from pgssd.runtime.progress import Progress, silent
from pgssd.study import Study
from pgssd.training.data.cohort import Subject
from pgssd.training.processes import Processes
from pgssd.training.settings import TrainingSettings
from pgssd.training.trainer import Trainer


def adapt(denoiser: Denoiser, study: Study, patlak: Patlak, steps: int, progress: Progress = silent) -> Denoiser:
    """A copy of the denoiser, trained further by its own recipe. The stored weights stay as they are.

    It never sees the slices that are withheld for the self-check.
    """
    if not isinstance(denoiser, NetworkDenoiser):
        raise Refusal("--adapt needs a network. Leave it out, or choose --denoiser pgssd.")
    before, network = denoiser.weights.description, deepcopy(denoiser.weights.network)
    settings = TrainingSettings.of(before.recipe, fine_tuning=True, steps=steps, patch=before.patch)
    with TemporaryDirectory() as folder:
        subject = Subject.prepare(Path(folder) / "study", lambda: (study, patlak), withheld_slices(study))
        trainer = Trainer(network, [subject], settings, Processes(denoiser.device))
        for step in range(steps):
            trainer.step()
            progress(step + 1, steps)
    changes = {"data": "this study", "parent": denoiser.weights.sha256, "patches_per_step": settings.batch}
    description = before.model_copy(update={"steps": steps, "seed": settings.seed, **changes})
    return NetworkDenoiser(Weights(network.eval(), description), denoiser.device)
