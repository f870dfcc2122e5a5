from torch import nn

from sgg import Head, HeadOutput


class Mine(Head):
    def __init__(self, settings, setup):
        super().__init__(settings, setup)
        self.words = setup.label_table()
        self.ends = nn.Linear(self.words.embedding_dim, setup.width)

    def forward(self, objects, pairs, graph):
        return HeadOutput(pairs + graph.at_subjects(self.ends(self.words(graph.labels))))
