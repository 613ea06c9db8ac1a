"""The work behind keel.export and keel.convert. Unlike the rest of the package, this imports torch."""
