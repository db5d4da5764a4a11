! Each rank waits for a message that nobody sends.
module halo
  use mpi
contains
  subroutine exchange(peer)
    integer :: peer, edge, error
    call MPI_Recv(edge, 1, MPI_INTEGER, peer, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
  end subroutine
end module

program solver
  use halo
  integer :: rank, error
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call exchange(1 - rank)
  call MPI_Finalize(error)
end program
