"""Fetching public data sets, and retraining the shipped checkpoints."""

from data_scripts.download import aquarium, data_home, fetch, resolve
from data_scripts.sources import SOURCES
from data_scripts.training_photos import aquarium_splits
