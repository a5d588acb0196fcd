"""The smoke run on real Paddle: preparing and watching the roles in `_paddle.guest`."""
