"""What any plugin may build on, the built-in ones included. `docs/kit.md` describes it.

In each module, the names in `__all__` are public.
"""
