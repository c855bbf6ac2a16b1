"""Training, saving, loading and running detectors."""

from course_lib.data.augment import NO_AUGMENTATION, Augmentation
from course_lib.training.ablation import Ablation, run_ablation
from course_lib.training.checkpoints import load_model, save_model
from course_lib.training.devices import pick_device
from course_lib.training.features import store_features
from course_lib.training.fitting import train
from course_lib.training.history import History
from course_lib.training.inference import detect, evaluate_model
from course_lib.training.planning import plan_recipe
from course_lib.training.recipes import Recipe, recipe_for, with_settings
from course_lib.training.results import detect_all, show_results
from course_lib.training.runs import Run, train_named
from course_lib.training.stages import fit_rcnn
from course_lib.training.trainer import DivergedError, Trainer
