"""The push queue: from a submitted commit to a tested tree on the target."""
