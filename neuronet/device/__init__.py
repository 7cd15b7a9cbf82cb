"""The device: buffers, the program, and the planning and replay of recorded operations. Alone imports pyopencl."""
