"""Who is timed: hotloop and its peers. Only here are other frameworks imported."""
