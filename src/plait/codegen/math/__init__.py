"""Math written against the builder, so that it inlines, vectorizes and serves every target.

Each function takes any number of lanes and any bit pattern, and no lane's result depends on another lane.
"""
