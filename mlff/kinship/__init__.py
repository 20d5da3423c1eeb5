"""Kinship verification with a radial basis function network: a resemblance score for research."""

from .model import KinshipModel, load, train
from .recipes import RECIPES, Recipe
from .validation import evaluate

__all__ = ["RECIPES", "KinshipModel", "Recipe", "evaluate", "load", "train"]
