"""The joint model: any columns of a table given any others, by Knothe-Rosenblatt in any order."""
