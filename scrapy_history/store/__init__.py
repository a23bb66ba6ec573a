"""The store: all SQL, the body store, recording and settling."""
