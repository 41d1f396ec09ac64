"""What a preset trains, and how that is laid out over devices."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Model:
    name: str
    layers: int
    hidden: int
    heads: int
    sequence: int
    positions: int
    vocabulary: int  # padded

    @property
    def parameters(self) -> int:
        tables = self.vocabulary + 2 * self.positions
        return 12 * self.layers * self.hidden**2 + tables * self.hidden


@dataclass(frozen=True)
class Workload:
    model: Model
    steps: int
    batch: int  # of one data-parallel rank
    model_parallel: int
    data_parallel: int
    precision: str  # fp16, bf16 or fp32
    zero: int
    overlap: bool
    checkpoint_activations: bool

    @property
    def global_batch(self) -> int:
        return self.batch * self.data_parallel

    @property
    def ranks(self) -> int:
        return self.model_parallel * self.data_parallel
