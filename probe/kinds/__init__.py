"""The kinds of head. A file here, with its `Method` as `KIND`, is a choice of `probe.kind`."""
