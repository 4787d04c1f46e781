"""Other frameworks' model files, as functions that apply the dialect's ops."""
