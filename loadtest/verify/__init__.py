"""`seckill verify`: a black-box check of any HTTP purchase endpoint."""
