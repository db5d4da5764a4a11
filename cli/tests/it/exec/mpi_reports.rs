//! Reports on MPI jobs, in the program's own terms.
