"""The ops under other libraries' names and conventions. Import `miopen`, `cann` or `onnx` from here."""
