def exposure_page(result: object) -> str:
    raise NotImplementedError
