set(BLA_VENDOR OpenBLAS)
find_package(BLAS REQUIRED)
find_package(ZLIB REQUIRED)

# The data and the network, which know nothing of optstep.
add_library(fashion_mnist_model STATIC dataset.cpp network.cpp)
optstep_compile_options(fashion_mnist_model)
target_include_directories(fashion_mnist_model PUBLIC .)
target_link_libraries(fashion_mnist_model PRIVATE BLAS::BLAS ZLIB::ZLIB)
