FROM python:3.13-slim

# "[cuda12]" or "[cuda13]" for a GPU. JAX's wheels bring their own CUDA libraries.
ARG EXTRAS=""
COPY pyproject.toml README.md LICENSE /src/
COPY jaxrbf /src/jaxrbf
RUN pip install --no-cache-dir "/src${EXTRAS}"

WORKDIR /data
ENTRYPOINT ["jaxrbf"]
CMD ["fit", "airquality", "Ozone ~ Solar.R + Wind + Temp"]
