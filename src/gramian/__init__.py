from gramian.errors import GramianError, GramianWarning
