set(BLA_VENDOR OpenBLAS)
find_package(BLAS REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(ZLIB REQUIRED)

# The data and the network, which know nothing of optstep.
add_library(fashion_mnist_model STATIC dataset.cpp network.cpp)
optstep_compile_options(fashion_mnist_model)
target_include_directories(fashion_mnist_model PUBLIC .)
target_link_libraries(fashion_mnist_model PRIVATE BLAS::BLAS ZLIB::ZLIB)

add_library(fashion_mnist_training STATIC recipe.cpp stored_array.cpp trainer.cpp)
optstep_compile_options(fashion_mnist_training)
target_link_libraries(fashion_mnist_training PUBLIC fashion_mnist_model optstep::optstep)
# Without this, GCC does not vectorise the conversions to and from fp16.
target_compile_options(fashion_mnist_training PRIVATE -fno-trapping-math)

add_executable(fashion_mnist curves.cpp main.cpp settings.cpp)
optstep_compile_options(fashion_mnist)
# The arithmetic is in the libraries above, and optimizing CLI11 takes longer than all of them.
target_compile_options(fashion_mnist PRIVATE -O0)
target_link_libraries(fashion_mnist PRIVATE fashion_mnist_training example_plot CLI11::CLI11)
