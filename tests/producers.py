"""Stand-ins for other libraries' arrays, each with only one of the two protocols."""


class ByDlpack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class OnStreamByDlpack(ByDlpack):
    """The array is being written on `stream`."""

    def __init__(self, array, stream):
        self._array, self._stream = array, stream

    def __dlpack__(self, **options):
        with self._stream:
            return super().__dlpack__(**options)


class OnStreamByInterface:
    def __init__(self, array, stream):
        self._array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__ | {"stream": stream.ptr or 1}
