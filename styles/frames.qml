<!DOCTYPE qgis>
<!-- An arrow at each camera position, pointing along the drive. -->
<qgis version="3.22.0" styleCategories="LayerConfiguration|Symbology|Fields|Forms" readOnly="1">
  <renderer-v2 type="RuleRenderer">
    <rules key="root">
      <rule key="all" symbol="0" label="Camera position" scalemaxdenom="2500"
            filter="coalesce(current, true)"/>
    </rules>
    <symbols>
      <symbol name="0" type="marker">
        <layer class="SimpleMarker">
          <Option type="Map">
            <Option type="QString" name="name" value="arrow"/>
            <Option type="QString" name="color" value="255,255,255,255"/>
            <Option type="QString" name="outline_color" value="40,40,40,255"/>
            <Option type="QString" name="size" value="2.6"/>
          </Option>
          <data_defined_properties><Option type="Map"><Option type="Map" name="properties">
            <Option type="Map" name="angle"><Option type="bool" name="active" value="true"/><Option type="int" name="type" value="3"/>
              <Option type="QString" name="expression" value="heading"/></Option>
            <Option type="Map" name="name"><Option type="bool" name="active" value="true"/><Option type="int" name="type" value="3"/>
              <Option type="QString" name="expression" value="if(heading IS NULL, 'circle', 'arrow')"/></Option>
          </Option></Option></data_defined_properties>
        </layer>
      </symbol>
    </symbols>
  </renderer-v2>
  <fieldConfiguration>
    <field name="time"><editWidget type="DateTime"><config>
      <Option type="Map">
        <Option type="QString" name="display_format" value="yyyy-MM-dd HH:mm"/>
        <Option type="QString" name="field_iso_format" value="true"/>
        <Option type="QString" name="allow_null" value="true"/>
      </Option>
    </config></editWidget></field>
  </fieldConfiguration>
  <aliases>
    <alias field="name" name="Name"/>
    <alias field="time" name="Time"/>
    <alias field="heading" name="Heading (° from true north)"/>
    <alias field="accuracy_m" name="Position accuracy (m)"/>
    <alias field="gray_ratio" name="Gray ratio"/>
    <alias field="noise_ratio" name="Noise ratio"/>
  </aliases>
  <editorlayout>tablayout</editorlayout>
  <attributeEditorForm>
    <attributeEditorField name="name" showLabel="1"/>
    <attributeEditorField name="time" showLabel="1"/>
    <attributeEditorField name="heading" showLabel="1"/>
    <attributeEditorField name="accuracy_m" showLabel="1"/>
    <attributeEditorField name="gray_ratio" showLabel="1"/>
    <attributeEditorField name="noise_ratio" showLabel="1"/>
  </attributeEditorForm>
  <previewExpression>name</previewExpression>
</qgis>
