"""What the operators share."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from monai.deploy.core import ExecutionContext, Fragment, InputContext, Operator, OperatorSpec, OutputContext

from pgssd.pipeline.job import FolderJob


@dataclass(frozen=True, eq=False)
class Run:
    """One job's trip through the graph: whether it has started, and its record or its failure."""

    job: FolderJob
    started: Future[None] = field(default_factory=Future)
    outcome: Future[Any] = field(default_factory=Future)


class StageOperator(Operator):
    """Receives one message, gives it to a stage of the library, and emits what that returns.

    An operator that emits nothing is the last, and sets the outcome. So does one that fails: Holoscan would log the
    exception with its traceback, whereas without a message the graph simply runs dry.
    """

    receives: str | None = None
    emits: str | None = None

    def __init__(self, fragment: Fragment, run: Run, *conditions: object) -> None:
        self.job, self.run = run.job, run
        super().__init__(fragment, *conditions, name=type(self).__name__)

    def stage(self, message: Any) -> object:
        raise NotImplementedError

    def setup(self, spec: OperatorSpec) -> None:
        if self.receives:
            spec.input(self.receives)
        if self.emits:
            spec.output(self.emits)

    def start(self) -> None:
        if not self.run.started.done():
            self.run.started.set_result(None)

    def compute(self, op_input: InputContext, op_output: OutputContext, context: ExecutionContext) -> None:
        try:
            result = self.stage(op_input.receive(self.receives) if self.receives else None)
        except Exception as error:
            self.run.outcome.set_exception(error)
            return
        if self.emits:
            op_output.emit(result, self.emits)
        else:
            self.run.outcome.set_result(result)
