/* The signatures that liboptstep-mpi keeps for good: this compiles only while opt_mpi.h agrees.
 * abidiff cannot hold them, since MPI_Comm differs between MPIs. */
#include <optstep/opt_mpi.h>

/* NOLINTBEGIN(readability-redundant-declaration) */
opt_status opt_mpi_build(const opt_builder *, MPI_Comm, const opt_option *, size_t,
                         opt_optimizer **, opt_error *);
opt_status opt_mpi_step(opt_optimizer *, const opt_buffers *, size_t, size_t, double, opt_error *);
opt_status opt_mpi_accumulate(opt_optimizer *, const opt_buffers *, size_t, size_t, double,
                              opt_error *);
opt_status opt_mpi_eval(const opt_optimizer *, size_t, const void *, void *, opt_type, size_t,
                        opt_error *);
opt_status opt_mpi_save(const opt_optimizer *, const char *, const opt_buffers *, size_t, size_t,
                        opt_error *);
opt_status opt_mpi_load(opt_optimizer *, const char *, uint32_t, const opt_buffers *, size_t,
                        size_t, size_t *, opt_error *);
opt_status opt_mpi_share(const opt_optimizer *, size_t, size_t *, size_t *, opt_error *);
/* NOLINTEND(readability-redundant-declaration) */
