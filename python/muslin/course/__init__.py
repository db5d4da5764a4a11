"""A course of four weeks on RDMA protocols. `python -m muslin.course FOLDER` copies it."""

from . import week1, week2, week3, week4
from ._grading import Answer, Exercise, Grade

EXERCISES: dict[str, Exercise] = {
    exercise.name: exercise for week in (week1, week2, week3, week4) for exercise in week.EXERCISES
}


def grade(answer: Answer, exercise: str | None = None) -> Grade:
    """Checks an answer's results on several models and many seeds, and then its cost.

    By default the exercise is the one that has the function's name.
    """
    name = exercise or getattr(answer, "__name__", "")
    if name not in EXERCISES:
        raise ValueError(f"there is no exercise `{name}`; they are {', '.join(EXERCISES)}")
    return EXERCISES[name].grade(answer)


__all__ = ["EXERCISES", "Exercise", "Grade", "grade"]
