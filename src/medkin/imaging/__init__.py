"""From tensor to tensor: resizing, denoising, bias correction and regions."""
