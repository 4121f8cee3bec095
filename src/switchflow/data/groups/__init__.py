"""Rows that belong together: a subject's visits, the hours of a day, a stretch of a chain."""

from switchflow.data.groups.grouping import GROUP, Grouping, find_groups, group_column

__all__ = ["GROUP", "Grouping", "find_groups", "group_column"]
