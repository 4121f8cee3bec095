"""A conditional sampler for a known density, as a staircase whose steps move with the context.

A piece stretches by a fixed factor beyond a threshold, and only the threshold can follow the
context. So each conditional density is rounded to one fixed sequence of heights, and the context
sets how wide each step is. Widths that fill the box with unit mass still do when they are averaged,
so between the nodes of a grid of contexts the flow remains a bijection of the box.
"""
