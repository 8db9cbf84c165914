"""FAiR. Importing it, and loading or serving its models, does not import PyTorch."""

from evenhand.models.fair.method import FAiR

__all__ = ["FAiR"]
