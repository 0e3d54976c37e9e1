const root = document.querySelector("#api");

SwaggerUIBundle({
  domNode: root,
  url: "/schema",
  deepLinking: true,
  defaultModelsExpandDepth: 0,
  // The default sends the schema's address to an outside service.
  validatorUrl: null,
  requestInterceptor(request) {
    request.headers["X-CSRFToken"] = root.dataset.csrfToken;
    return request;
  },
});
