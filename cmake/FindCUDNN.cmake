# Finds cuDNN 9 or newer, beside the CUDA Toolkit or under CUDNN_ROOT, and defines CUDNN::CUDNN.
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
# NVIDIA's Python wheels have only the versioned name.
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR})
mark_as_advanced(CUDNN_INCLUDE_DIR CUDNN_LIBRARY)

set(CUDNN_IS_9_OR_NEWER FALSE)
if(EXISTS "${CUDNN_INCLUDE_DIR}/cudnn_graph.h")
  set(CUDNN_IS_9_OR_NEWER TRUE)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(CUDNN REQUIRED_VARS CUDNN_LIBRARY CUDNN_INCLUDE_DIR CUDNN_IS_9_OR_NEWER)

if(CUDNN_FOUND AND NOT TARGET CUDNN::CUDNN)
  add_library(CUDNN::CUDNN UNKNOWN IMPORTED)
  set_target_properties(CUDNN::CUDNN PROPERTIES IMPORTED_LOCATION "${CUDNN_LIBRARY}")
  target_include_directories(CUDNN::CUDNN INTERFACE "${CUDNN_INCLUDE_DIR}")
endif()
