"""What light does in meshes, blocks and tensor trains. Batched, differentiable torch."""
