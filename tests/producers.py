"""Stand-ins for other libraries' arrays, each with only one of the protocols."""

import ctypes
from ctypes import CFUNCTYPE, c_char_p, c_int, c_int32, c_void_p, py_object

import numpy as np

_TENSOR_BYTES = 48  # a DLTensor, which a DLManagedTensor starts with
_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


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


@CFUNCTYPE(c_int, py_object, c_void_p)
def _describe(producer, tensor):
    OnStreamByExchange.stream = producer.stream
    ctypes.memmove(tensor, _capsule_pointer(producer.exported, b"dltensor"), _TENSOR_BYTES)
    return 0


@CFUNCTYPE(c_int, c_int32, c_int32, ctypes.POINTER(c_void_p))
def _current_stream(kind, device, stream):
    stream[0] = OnStreamByExchange.stream.ptr
    return 0


# A DLPackExchangeAPI of version 1.0, whose other functions rawfuse does not need.
_EXCHANGE = np.array([1, 0, 0, 0, 0, *(ctypes.cast(each, c_void_p).value for each in (_describe, _current_stream))])
_EXCHANGE_NAME = b"dlpack_exchange_api"


class OnStreamByExchange:
    """By DLPack's C interface, as PyTorch's tensors are."""

    __dlpack_c_exchange_api__ = _new_capsule(_EXCHANGE.ctypes.data, _EXCHANGE_NAME, None)

    def __init__(self, array, stream):
        self._array, self.stream, self.exported = array, stream, array.__dlpack__(stream=-1)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()
