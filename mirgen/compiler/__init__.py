"""Turns a project's specs and templates into CUDA sources and Python wrappers.

load -> lift -> frozen model -> check -> emit -> write
"""
